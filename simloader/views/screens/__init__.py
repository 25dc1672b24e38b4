"""What each command says: functions that turn a finished result into a layout, and compute nothing."""
