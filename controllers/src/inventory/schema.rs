//! The schema `search`, which other programs share and may own.
//!
//! A missing table is made with its indexes. One that exists is not touched: that would need its
//! owner's permissions, and building an index stops every other writer.

use sqlx::{Connection, PgConnection};

const RESOURCES: &str = "
    CREATE TABLE search.resources (uid text PRIMARY KEY, cluster text, data jsonb);
    CREATE INDEX data_cluster_idx ON search.resources (cluster);
    CREATE INDEX data_kind_idx ON search.resources USING gin ((data -> 'kind'));
    CREATE INDEX data_name_idx ON search.resources USING gin ((data -> 'name'));
    CREATE INDEX data_namespace_idx ON search.resources USING gin ((data -> 'namespace'));
    CREATE INDEX data_composite_idx ON search.resources USING gin (
        (data -> '_hubClusterResource'), (data -> 'namespace'),
        (data -> 'apigroup'), (data -> 'kind_plural'));
    CREATE INDEX data_hubcluster_idx ON search.resources
        USING gin ((data -> '_hubClusterResource')) WHERE data ? '_hubClusterResource'";

const EDGES: &str = "
    CREATE TABLE search.edges (
        sourceid text, sourcekind text, destid text, destkind text, edgetype text, cluster text,
        PRIMARY KEY (sourceid, destid, edgetype));
    CREATE INDEX edges_cluster_idx ON search.edges (cluster);
    CREATE INDEX edges_sourceid_idx ON search.edges (sourceid);
    CREATE INDEX edges_destid_idx ON search.edges (destid)";

/// Makes what is missing. If another program does so at the same moment, the next call succeeds.
pub async fn ensure(connection: &mut PgConnection) -> sqlx::Result<()> {
    let mut transaction = connection.begin().await?;
    let (schema, resources, edges): (bool, bool, bool) = sqlx::query_as(
        "SELECT to_regnamespace('search') IS NULL,
                to_regclass('search.resources') IS NULL,
                to_regclass('search.edges') IS NULL",
    )
    .fetch_one(&mut *transaction)
    .await?;
    if !resources && !edges {
        return transaction.commit().await;
    }
    for (is_missing, statements) in [
        (schema, "CREATE SCHEMA search"),
        (resources, RESOURCES),
        (edges, EDGES),
    ] {
        if is_missing {
            sqlx::raw_sql(statements).execute(&mut *transaction).await?;
        }
    }
    transaction.commit().await?;
    tracing::info!(resources, edges, "created the missing tables");
    Ok(())
}

/// Differs after the server has restarted, or the table was dropped or truncated.
pub async fn generation(connection: &mut PgConnection) -> sqlx::Result<String> {
    let mut transaction = connection.begin().await?;
    let generation = sqlx::query_scalar(
        "SELECT concat(extract(epoch FROM pg_postmaster_start_time()), ' ',
                       pg_relation_filenode(to_regclass('search.resources')))",
    )
    .fetch_one(&mut *transaction)
    .await?;
    transaction.commit().await?;
    Ok(generation)
}
