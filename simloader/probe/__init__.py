"""Everything that touches torch: readers, timers and the supervised process that runs them."""
