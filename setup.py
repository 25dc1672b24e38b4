"""Only the list of packages is here: app/ lies beside the package in a checkout, and inside it in a wheel."""

from setuptools import find_namespace_packages, setup

CACHES = ["*__pycache__"]

setup(
    packages=[
        *find_namespace_packages(include=["simloader", "simloader.*"], exclude=CACHES),
        "simloader.app",
        *(f"simloader.app.{name}" for name in find_namespace_packages("app", exclude=CACHES)),
    ],
    package_dir={"simloader": "simloader", "simloader.app": "app"},
)
