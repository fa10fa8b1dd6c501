from torchparity.cli.app import main

main()
