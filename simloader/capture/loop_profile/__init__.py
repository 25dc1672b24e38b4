"""The loop's own profile: which statement its time goes to, and who fills the queue that it waits at."""
