stair_folder(lower stair_ir)
