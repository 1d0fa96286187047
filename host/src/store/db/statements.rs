//! The statements that run for each job, which each database has in its own words.
//!
//! Each takes rows of parameters. SQLite runs it once for each row, which costs next to nothing inside the process.
//! PostgreSQL runs it once, with an array for each parameter. No two rows may change the same row of a table.

/// A statement with this many parameters.
#[derive(Clone, Copy)]
pub(in crate::store) struct Bulk<const N: usize>(pub &'static str);

pub(in crate::store) struct Statements {
    pub jobs: JobStatements,
    pub runs: RunStatements,
}

macro_rules! statements {
    ($(#[$doc:meta])* $table:ident { $($(#[$field_doc:meta])* $name:ident($($param:ident),*);)* }) => {
        $(#[$doc])*
        pub(in crate::store) struct $table {
            $($(#[$field_doc])* pub $name: Bulk<{ [$(stringify!($param)),*].len() }>,)*
        }

        #[cfg(test)]
        impl $table {
            pub fn texts(&self) -> Vec<&'static str> {
                vec![$(self.$name.0),*]
            }
        }
    };
}

statements! {
    /// Those that move jobs. Only `queue` can run them.
    JobStatements {
        /// Gives what a change of state needs to know of a job, and where the job stands.
        read_jobs(job);
        /// Gives `job` and its part of the same, with 0 for `run_at`.
        read_attempts(job);
        /// These three give `job` for each row that is there.
        lock_ready(queue, grp, priority, job);
        lock_scheduled(job);
        lock_outcomes(job);
        /// Gives the whole row.
        lock_claims(token);

        /// The rest of the ticket comes from `jobs`.
        add_ready(job);
        add_scheduled(job, run_at, timed_at);
        add_claims(token, owner, queue, grp, started_at, size, first_job, last_job, jobs);
        add_outcomes(job, queue, state, started_at, finished_at, result, reason);
        update_claims(token, size, jobs, stopping);
        /// Its rows are locked.
        remove_ready(queue, grp, priority, job);
        remove_scheduled(job);
        remove_claims(token);
        remove_outcomes(first_job, last_job);

        save_attempts(job, used, interruptions, strikes, own_process, run_at, started_at, failures, error);
        add_errors(job, number, attempt, at, error);
        add_counts(queue, scheduled, ready, running, done, dead, cancelled, successes, failures, claims, waited, expired, deaths);
        /// It does nothing for a job that has lost its caller.
        add_replies(job, now, margin, result, error);

        free_keys(queue, key, job);
        keep_keys(queue, key, job, kept_at, free_at);
        /// Removes the job's rows of `batch_waits`, and gives them.
        take_batch_waits(job);

        /// Gives a group that has a ready job a turn at the back, or sees that the one that it has is due, and
        /// has no lower priority than its jobs.
        give_turns(queue, grp);
        /// Takes the turn of a group that has no ready job.
        drop_idle_turns(queue, grp);
        move_turns_to_front(queue, grp);
        move_turns_to_back(queue, grp);
        update_turns(queue, grp, priority, due_at);
        remove_turns(queue, grp);
        add_starts(id, work, grp, starts, spent_at, free_at);

        /// Locks the oldest outcomes, and gives `job`, `queue` and `state`.
        old_outcomes(queue, state, finished_by, most);
        remove_jobs(first_job, last_job);
        remove_attempts(first_job, last_job);
        remove_errors(first_job, last_job);
        remove_logs(first_job, last_job);
        remove_steps(first_job, last_job);
        /// But for those of instances.
        remove_streams(first_job, last_job);
    }
}

statements! {
    /// Those that only read, and those for what runs and callers leave beside their jobs.
    RunStatements {
        save_progress(job, progress);
        /// The log of a new run gets the next number.
        save_logs(job, token, attempt, at, cut, text);
        /// Removes all but the last so many of a job's logs.
        trim_logs(job, kept);
        remove_replies(job, caller);
        /// Gives `key` and `version`.
        lock_state(key);
        /// It fails with `Busy` if another transaction creates the key first.
        create_state(key, version, value);
        save_state(key, version, value);
        remove_state(key);
        /// Gives `id` and `jobs`.
        find_receipts(id);
        /// It fails with `Busy` if the first write is still being committed.
        add_receipts(id, expires_at, jobs);
        remove_receipts(id);

        /// Gives, for a job or an instance that exists, its state, its job's row of `attempts` and its stream's last row.
        read_stream_heads(stream);
        /// Gives the next row, and those within so many numbers and bytes of it, each with `after`.
        read_events(stream, after, numbers, bytes);
        add_events(stream, number, is_instance, job, position, emitted, bytes, run, write, place, event, data);

        /// It does nothing for a step that is there.
        add_steps(job, name, at, result);
        /// Gives those that no history has taken over.
        read_steps(job);
        /// Gives `name`, `key` and `id`.
        find_instance_keys(name, key);
        /// Gives the instance that the job runs, as far as a run needs it.
        find_instances(job);
        /// Gives all that a change needs.
        lock_instances(id);
        link_first_jobs(job);
        add_instances(id, name, key, created_at, input, priority, meta);
        /// A `result` of NULL leaves that as it is.
        save_instances(
            id, state, ending, job, undoing, entries, received, last_save, has_steps, refused_by, moved_at, finished_at,
            watchers, open, error, undo_errors, failed_step, result
        );
        add_history(workflow, number, live, at, event, step, kind, until, deadline, job, undo, data, error);
        /// These two give `job` back with each row, and their rows in any order.
        read_history(job, workflow, after);
        read_messages(job, workflow, after, last);
        /// Gives `job`, and the `step` and `event` of the entry that has enqueued it.
        find_job_steps(workflow, job);
        add_messages(workflow, number, at, name, is_answer, data, error);
        remove_messages(workflow, number);

        /// Gives a row for each, with `grp`, which sums up its rows of `permits` that still count.
        count_starts(work, grp, now, since);
        /// Gives a row for each group: what operators have set for it and, if it has a limit, how many of its jobs run.
        read_groups(queue, grp, is_limited);
        /// The same with its oldest jobs: one that is scheduled, one ready with priority 0, and one ready with another.
        read_ordered_groups(queue, grp);
        /// Gives the first ticket without a group in a span.
        first_ready(queue, highest_priority, lowest_priority, first_job);
        show_jobs(job);
        /// Without the result, and with only the start of a payload that is plain.
        show_jobs_briefly(job);
        /// Gives `id`, and the `bytes` of all its values.
        measure_jobs(job);
        /// Gives what a search looks at in a job itself.
        search_jobs(job);
        /// Gives `job` and `text` for each of its errors, logs and emitted values.
        search_runs(job);
    }
}
