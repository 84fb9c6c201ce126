from kubewright.stacks.program import main

main()
