"""From a plan to ordered tasks, where they run, and the cursor of what has been delivered."""
