from ridgefuse.cli import main

main()
