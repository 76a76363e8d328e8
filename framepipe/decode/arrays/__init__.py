"""The `array` decoder, and the files of plain numbers that it reads."""
