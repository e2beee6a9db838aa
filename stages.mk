# A target per stage. `make train ARGS='-m model=lightgbm,xgboost'` is `stackyard train -m model=lightgbm,xgboost`.
STAGES := run inspect train tune stack blend submit finals report importance predict bundle import export adversarial diff remove rename clean repair init demo
.PHONY: help notebook $(STAGES)
.DEFAULT_GOAL := help
.NOTPARALLEL:

help: ## list the targets
	@echo "Usage: make TARGET ARGS='key=value ...'"
	@$(STACKYARD) --help | sed 1d
	@echo; echo "Other targets:"
	@sed -n 's/^\([a-z]*\):.*## \(.*\)/  \1: \2/p' $(MAKEFILE_LIST)

# With globbing off, members=[light*] reaches stackyard as it was typed.
$(STAGES):
	@set -f; $(STACKYARD) $@ $(ARGS)

notebook: ## start JupyterLab on the notebooks
	$(JUPYTER) lab notebooks $(ARGS)
