from oarlock._cli import main

main(prog_name="oarlock")
