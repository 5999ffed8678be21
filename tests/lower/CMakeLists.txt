stair_lit(lower_lit)
