"""`--scratch`: a throwaway view of the files, and the edits that a recording made to them."""
