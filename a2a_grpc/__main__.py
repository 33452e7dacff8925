from a2a_grpc.cli import main

if __name__ == "__main__":
    main()
