"""Reports as pictures and PDFs, and the dialog that previews them."""
