"""The parts of forge_server.py: what it holds, and the two APIs over that."""
