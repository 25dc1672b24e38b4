"""The one layout type, and the back ends that draw it. The app has a fourth, for Streamlit."""
