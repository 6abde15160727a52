"""The disk cache's file, and how a cache knows that it is stale. Nothing here pickles."""
