"""Our sequence tracks: a file for each, with its world, its protocol and its changes to the shared recipes."""
