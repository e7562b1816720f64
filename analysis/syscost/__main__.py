from syscost.cli import main

main()
