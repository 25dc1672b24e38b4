#!/bin/bash
#SBATCH --job-name=simloader
#SBATCH --time=00:10:00
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --gpus=1
#
# Measures a pipeline on a compute node: sbatch slurm.sh --dataset train.py:make_loader --step train.py:step
# Ask for the cores and memory that the real job will have. Not yet run on a real cluster.
set -euo pipefail

scenario="scenario-$SLURM_JOB_ID.json"
srun simloader calibrate "$@" --budget 60s -o "$scenario"
simloader tune "$scenario"
