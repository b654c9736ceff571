/** The exit codes that are `leasehold lock`'s own. Any other is the command's. */
export const EXIT = {
  failed: 69,
  notAcquired: 75,
  lost: 76,
  cannotRun: 126,
  notFound: 127,
} as const;
