"""What `tokenloom.Loader` reads with. A rank's *share* is its rows of one step's batch."""
