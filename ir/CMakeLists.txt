stair_folder(ir stair_support)
