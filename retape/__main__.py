from retape.cli import script

script()
