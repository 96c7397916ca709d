"""What collectives put on the sockets, from 2 to 64 processes. docs/scaling.md has the method."""
