"""Text that is safe to print."""


def printable(text: str) -> str:
    """One line for the terminal. Messages quote users' files, whose control codes must not reach it."""
    return "".join(letter if letter.isprintable() else "?" for letter in " ".join(text.split()))
