"""How ranks talk: to each other through a communicator, and to the driver's coordinator."""
