from stackyard.cli import run_program

run_program()
