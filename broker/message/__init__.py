"""Messages as they are stored: batches, properties and tables. Also the errors that every protocol maps to its own."""
