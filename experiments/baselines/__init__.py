"""The comparison models of the papers, one file each."""
