// Logging in, the theme, and which page is shown.

import {call, logOut, session} from './api.js';
import {plain} from './bytes.js';
import {Task, attempt, button, fill, h, problem} from './dom.js';
import {keysPage} from './keys.js';
import {leasesPage} from './leases.js';
import {overviewPage} from './overview.js';
import {usersPage} from './users.js';

const pages = new Map([['overview', overviewPage], ['keys', keysPage], ['leases', leasesPage], ['users', usersPage]]);
const [main, nav, userName, logout, theme] = ['main', 'nav', '#user', '#logout', '#theme'].map(s => document.querySelector(s));
const page = new Task(new AbortController().signal);
let shown = null;

// A page follows changes after its own name in the address by itself.
function pageName() {
  const name = location.hash.split('/')[1];
  return pages.has(name) ? name : 'overview';
}

async function showPage() {
  const signal = page.restart(), name = shown = pageName();
  const place = h('div', {class: name});
  fill(main, place);
  for (const link of nav.children) link.ariaCurrent = link.hash === `#/${name}` ? 'page' : null;
  try {
    const {enabled} = await call('auth/status', {}, signal);
    if (!enabled) sessionStorage.clear();
    nav.hidden = Boolean(enabled && !session.user);
  } catch (error) {
    if (signal.aborted) return;
    // With no leader this question has no answer, and the overview is needed most.
    if (name !== 'overview') return fill(place, problem(error), button('Try again', showPage));
    nav.hidden = false;
  }
  logout.hidden = !session.user;
  userName.textContent = plain(session.user ?? '');
  if (nav.hidden) showLogin();
  else await attempt(place, () => pages.get(name)(place, signal));
}

function showLogin() {
  page.restart();
  nav.hidden = logout.hidden = true;
  userName.textContent = '';
  document.querySelector('dialog')?.close();
  const name = h('input', {name: 'name', autocomplete: 'username', required: true});
  const password = h('input', {name: 'password', type: 'password', autocomplete: 'current-password'});
  const failure = h('div');
  const onsubmit = event => {
    event.preventDefault();
    attempt(failure, async () => {
      const {token} = await call('auth/authenticate', {name: name.value, password: password.value});
      session.begin(name.value, token);
      showPage();
    });
  };
  fill(main, h('form', {class: 'card login', onsubmit}, h('h2', {}, 'Log in'),
    h('label', {}, 'User', name), h('label', {}, 'Password', password), failure, h('button', {class: 'primary'}, 'Log in')));
  name.focus();
}

function applyTheme(scheme) {
  document.documentElement.dataset.theme = scheme;
  theme.textContent = scheme === 'dark' ? 'Light theme' : 'Dark theme';
}

const systemIsDark = matchMedia('(prefers-color-scheme: dark)');
const followTheme = () => applyTheme(localStorage.getItem('theme') ?? (systemIsDark.matches ? 'dark' : 'light'));
systemIsDark.addEventListener('change', followTheme);
theme.addEventListener('click', () => {
  localStorage.setItem('theme', document.documentElement.dataset.theme === 'dark' ? 'light' : 'dark');
  followTheme();
});
logout.addEventListener('click', () => logOut().catch((/** @type {Error} */ error) => main.querySelector('.login')?.append(problem(error))));
addEventListener('sessionchange', () => nav.hidden && main.querySelector('.login') || showLogin());
addEventListener('hashchange', () => pageName() === shown || showPage());
followTheme();
showPage();
