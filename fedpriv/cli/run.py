"""`fedpriv run`."""

from fedpriv.cli.arguments import parser

_EXAMPLES = """
  fedpriv run mechanism.epsilon=1 out=runs/first
  fedpriv run dataset=wages mechanism=gaussian mechanism.noise_multiplier=4
  fedpriv run dataset=table dataset.path=staff.csv dataset.target=quit dataset.region=region
  fedpriv run trainer=fused 'attacks=[lira,update_regression]' 'model.hidden=[100,100]'
  fedpriv run -m mechanism.noise_multiplier=2,4,6,8,10
  fedpriv run experiment=noise_sweep hydra/launcher=joblib hydra.launcher.n_jobs=2

choices:
  dataset      opinion, wages, adult, table
  mechanism    dp_sgd, gaussian, sparse, none
  aggregation  plain, secure, ckks
  trainer      opacus, fused
  engine       local, ray
  experiment   noise_sweep, frontier, reconstruction, paper
  attacks      loss, gap, shadow, lira, rmia, update_cosine, update_regression, canary,
               inversion, attribute
"""


def main(argv: list[str]) -> None:
    arguments = parser("run", "Train, save the rounds, attack them and report.", _EXAMPLES)
    arguments.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    arguments.add_argument("-m", "--multirun", action="store_true", help="sweep over KEY=a,b,c")
    arguments.add_argument("-c", "--cfg", choices=["job"], help="print the settings and stop")
    given = arguments.parse_intermixed_args(argv)
    from fedpriv.cli import config

    if given.cfg:
        import yaml

        print(yaml.safe_dump(config.settings_from(given.settings).to_dict(), sort_keys=False))
    elif given.multirun or any(
        word.lstrip("+").startswith("experiment=") for word in given.settings
    ):
        from fedpriv.cli.sweep import start_sweep

        start_sweep(given.settings, argv)
    else:
        settings = config.settings_from(given.settings)
        from fedpriv.runs.create import create_run

        run = create_run(settings)
        from fedpriv.report.present import present_run, reported_on_failure
        from fedpriv.runs.lifecycle import complete

        with reported_on_failure(run):
            summary = complete(run)
        present_run(run, summary)
