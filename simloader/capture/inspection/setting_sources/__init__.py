"""Where each setting of a loader comes from, found as the program builds it."""
