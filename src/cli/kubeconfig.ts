import type { Command } from 'commander';

export function addKubeconfig(_program: Command): void {}
