from tail_dist.cli import main

main()
