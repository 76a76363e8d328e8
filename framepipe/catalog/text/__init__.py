"""Tables, headers and keys in text files, as programs, people and spreadsheets write them."""
