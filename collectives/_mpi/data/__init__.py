"""The data of a call: buffers, datatypes, the specifications that join the two, pickles and reduction ops."""
