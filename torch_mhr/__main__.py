from torch_mhr.cli import main

main()
