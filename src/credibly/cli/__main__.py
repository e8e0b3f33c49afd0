"""`python -m credibly.cli`, for when the command is not on the PATH."""

from credibly.cli.app import app

if __name__ == "__main__":
    app(prog_name="credibly")
