"""What the pages of the app share. Streamlit puts the folder of main.py on the import path."""
