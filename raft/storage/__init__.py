"""The logs of all groups: a journal in front of LMDB."""
