/**
 * Jobs that fire once across machines, and locks that renew themselves. Begin with
 * {@link io.tickonce.Client} and {@link io.tickonce.Worker}.
 */
package io.tickonce;
