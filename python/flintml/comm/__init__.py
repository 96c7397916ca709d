"""Communication: collectives among ranks, and in ``control`` the coordinator that watches them."""
