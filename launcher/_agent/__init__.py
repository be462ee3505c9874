"""The part of the launcher that starts and watches the ranks of one host."""
