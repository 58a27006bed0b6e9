import {Store} from '../lib/store';

const system = matchMedia('(prefers-color-scheme: dark)');
const wanted = () => localStorage.getItem('theme') ?? (system.matches ? 'dark' : 'light');

export const theme = new Store(wanted());

function apply() {
  document.documentElement.dataset.theme = wanted();
  theme.set(wanted());
}

export function toggleTheme() {
  localStorage.setItem('theme', theme.value === 'dark' ? 'light' : 'dark');
  apply();
}

system.addEventListener('change', apply);
apply();
