"""Where in the dataset a sample's time goes."""
