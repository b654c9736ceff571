import type { ComponentChildren } from 'preact';
import { Icon } from './icon.js';

export const Banner = ({ tone, children }: { tone: 'warn' | 'bad'; children: ComponentChildren }) => (
  <div class={`banner ${tone}`} role="alert">
    <Icon name="warning" />
    <p>{children}</p>
  </div>
);
