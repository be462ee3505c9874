"""The engine of the zmq transport: pure Python, with framing, queues and encryption left to ZeroMQ."""
