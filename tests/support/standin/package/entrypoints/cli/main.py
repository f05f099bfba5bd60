from ...utils.argparse_utils import FlexibleArgumentParser
from .serve import ServeSubcommand


def main():
    parser, command = FlexibleArgumentParser(prog="vllm"), ServeSubcommand()
    command.subparser_init(parser.add_subparsers(required=True, dest="subparser"))
    flags = parser.parse_args()
    command.validate(flags)
    command.cmd(flags)


if __name__ == "__main__":
    main()
