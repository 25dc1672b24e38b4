"""Results as files and as data: the HTML report, Perfetto, speedscope, data frames and JSON."""
