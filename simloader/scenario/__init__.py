"""What a pipeline is: its schema, units, presets, files and built-in examples."""
