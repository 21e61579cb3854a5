"""Times Fulmen beside other engines on queries derived from TPC-H and TPC-DS."""
